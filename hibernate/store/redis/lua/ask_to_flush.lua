-- Ask the lease holder to flush the agent.
if field('lease') then
  redis.call('PUBLISH', prefix .. 'nudges:' .. field('worker'), ref .. ' flush')
end
