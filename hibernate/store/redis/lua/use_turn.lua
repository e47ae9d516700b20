-- Record that a permit's call has 'begun' or 'ended', or that a permit or a ticket is 'unused'.
local bucket, holder, what = unpack(ARGV)
local line, places, starts = keys_of(bucket)
if what == 'unused' then
  redis.call('ZREM', line, holder)
  redis.call('HDEL', prefix .. 'limit-turns:' .. ref, holder)
  let_go(bucket, holder)
else
  redis.call('ZREM', places, what == 'ended' and holder or '') -- A full Redis lets a script write once it has deleted.
  -- Redis's clock is rounded down, so the call may have begun up to a millisecond later.
  redis.call('ZADD', starts, 'XX', 'LT', now + 1, holder)
end
advance(bucket)
