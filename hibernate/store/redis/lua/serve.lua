-- Say that a process serves this installation, for a time. With no time, say that it no longer does.
-- Returns 1 if it is the caller's turn to look at the store's claim, for the whole fleet.
local process, for_ms = ARGV[1], tonumber(ARGV[2])
local location = ARGV[3]
local servers, turn = prefix .. 'servers', prefix .. 'turn:claim'
redis.call('ZREMRANGEBYSCORE', servers, 0, now) -- First, since a full Redis lets a script go on after a delete.
-- Where Redis has forgotten the store, no process could yet show a newcomer that it has the same one.
if not for_ms or redis.call('SISMEMBER', prefix .. 'locations', location) == 0 then
  redis.call('ZREM', servers, process)
  redis.call('DEL', turn)
  return 0
end
redis.call('ZADD', servers, now + for_ms, process)
redis.call('PEXPIRE', servers, math.max(for_ms, redis.call('PTTL', servers)))
return redis.call('SET', turn, 1, 'PX', math.ceil(for_ms / 2), 'NX') and 1 or 0
