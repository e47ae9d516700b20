-- Note that this worker's process has died with no other agent in it.
if field('worker') == ARGV[1] then
  redis.call('HSET', control, 'alone', 1)
end
