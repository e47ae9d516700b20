-- Record that a process serves this installation, for a time. With no time, record that it has stopped.
-- Returns 1 if it is the caller's turn to check the store's claim, on behalf of the whole fleet.
local process, for_ms = ARGV[1], tonumber(ARGV[2])
local location = ARGV[3]
local servers, turn = prefix .. 'servers', prefix .. 'turn:claim'
redis.call('ZREMRANGEBYSCORE', servers, 0, now) -- A full Redis lets a script write once it has deleted.
-- If Redis has forgotten the store's location, a new process could not tell that it has the same store as
-- this one. So this one does not count as serving until the pairing has been written again.
if not for_ms or redis.call('SISMEMBER', prefix .. 'locations', location) == 0 then
  redis.call('ZREM', servers, process)
  redis.call('DEL', turn)
  return 0
end
redis.call('ZADD', servers, now + for_ms, process)
redis.call('PEXPIRE', servers, math.max(for_ms, redis.call('PTTL', servers)))
return redis.call('SET', turn, 1, 'PX', math.ceil(for_ms / 2), 'NX') and 1 or 0
