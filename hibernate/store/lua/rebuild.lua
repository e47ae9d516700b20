-- Begin, go on with or finish a rebuild. Returns 1 if it is still the caller's to do.
-- Its markers are members of the set of due times that never come due, so losing the timers loses them too.
local step, token, identity, lock_ms = unpack(ARGV)
local lock, begun = prefix .. 'rebuilding', 'rebuilding ' .. token
if step == 'begin' then
  if redis.call('ZSCORE', due, 'rebuilt ' .. identity) or (redis.call('GET', lock) or token) ~= token then
    return 0
  end
  redis.call('SET', lock, token, 'PX', lock_ms)
  redis.call('ZREMRANGEBYSCORE', due, '+inf', '+inf')
  redis.call('ZADD', due, '+inf', begun)
  return 1
end
if not redis.call('ZSCORE', due, begun) then
  return 0
end
if step == 'finish' then
  redis.call('ZREM', due, begun)
  redis.call('ZADD', due, '+inf', 'rebuilt ' .. identity)
  redis.call('DEL', lock)
else
  redis.call('SET', lock, token, 'PX', lock_ms)
end
return 1
