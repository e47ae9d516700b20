-- Ask the lease holder to let the agent go, if it only lingers.
if field('lease') then
  redis.call('PUBLISH', prefix .. 'nudges:' .. field('worker'), ref)
end
