-- Have the agent's wakes go to another queue, if the caller still has its lease.
local lease, queue = unpack(ARGV)
if field('lease') == lease then
  redis.call('HDEL', control, 'job')
  redis.call('HSET', control, 'queue', queue)
end
