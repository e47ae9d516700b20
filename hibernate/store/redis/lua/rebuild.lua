-- Begin, continue or finish a rebuild. Returns 1 if the rebuild is still the caller's to do.
-- Its markers are members of the set of due times that never come due, so they are lost if the timers are.
local step, token, identity, lock_ms = unpack(ARGV)
local lock, again, begun = prefix .. 'rebuilding', prefix .. 'rebuild-again', 'rebuilding ' .. token
-- The index has a marker in each of its keys, as none is of any use without the others.
local is_whole = redis.call('ZSCORE', listed, '!')
  and redis.call('HGET', places, '!')
  and redis.call('HGET', counts, '!')
  and redis.call('ZSCORE', grouped, '!')
-- An index that format 1's code built lacks threads and sessions, and has 0 here.
local has_logs = redis.call('HGET', counts, '!') == '1'
if step == 'begin' then
  local is_done = redis.call('ZSCORE', due, 'rebuilt ' .. identity)
  local is_due_again = (tonumber(redis.call('GET', again)) or now + 1) <= now
  local is_anothers = (redis.call('GET', lock) or token) ~= token
  if (is_done and is_whole and has_logs and not is_due_again) or is_anothers then
    return 0
  end
  if is_due_again then
    redis.call('DEL', again)
  end
  -- After a failover, the old primary may for a while take signals that this rebuild has already passed.
  if not is_done and redis.call('ZCOUNT', due, '+inf', '+inf') > 0 then
    redis.call('SET', again, now + 3 * lock_ms, 'EX', 7 * 86400)
  end
  redis.call('SET', lock, token, 'PX', lock_ms)
  redis.call('ZREMRANGEBYSCORE', due, '+inf', '+inf')
  redis.call('ZADD', due, '+inf', begun)
  if not is_whole then
    redis.call('UNLINK', listed, places, counts, names, grouped)
    redis.call('ZADD', grouped, 0, '!')
    redis.call('ZADD', listed, 0, '!')
    redis.call('HSET', places, '!', 0)
    redis.call('HSET', counts, '!', 0)
  end
  return 1
end
if not redis.call('ZSCORE', due, begun) then
  return 0
end
if step == 'finish' then
  redis.call('ZREM', due, begun)
  redis.call('ZADD', due, '+inf', 'rebuilt ' .. identity)
  redis.call('DEL', lock)
  if is_whole then
    redis.call('HSET', counts, '!', 1)
  end
else
  redis.call('SET', lock, token, 'PX', lock_ms)
end
return 1
