-- Record that the given worker's process died with only this agent in it, so the crash is a strike.
if field('worker') == ARGV[1] then
  redis.call('HSET', control, 'alone', 1)
end
