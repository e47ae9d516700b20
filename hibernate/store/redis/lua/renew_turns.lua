-- Extend permits, given as bucket, permit and 1 if its call has begun. For each, returns 1 if it holds.
-- A running call takes its place again even if Redis has forgotten it, but an unused permit is then void.
local expires, held = now + tonumber(ARGV[1]), {}
for index = 2, #ARGV, 3 do
  local bucket, permit, has_begun = ARGV[index], ARGV[index + 1], ARGV[index + 2] == '1'
  local _, places, starts = keys_of(bucket)
  local holds = has_begun or (tonumber(redis.call('ZSCORE', places, permit)) or 0) > now
  redis.call('ZREM', places, '') -- A full Redis lets a script write once it has deleted.
  if holds then
    redis.call('ZADD', places, 'GT', expires, permit)
    redis.call('ZADD', limits_due, 'NX', expires, bucket)
  end
  if holds and not has_begun then
    redis.call('ZADD', starts, 'GT', expires, permit)
  end
  held[#held + 1] = holds and 1 or 0
end
return held
