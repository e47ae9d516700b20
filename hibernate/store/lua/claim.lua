-- Claim a due agent, so that only one scheduler enqueues its wake.
-- Returns its queue, or 0 if Redis has forgotten the rest of it.
local ref = ARGV[1]
local at = redis.call('ZSCORE', due, ref)
if not at or tonumber(at) > now then
  return false
end
local queue = field('queue')
if not queue then
  redis.call('ZADD', due, now + 60000, ref)
  return 0
end
-- Offered again if no worker takes it: ever more slowly, so that jobs do not pile up while none runs.
local offers = redis.call('HINCRBY', control, 'offers', 1)
redis.call('ZADD', due, now + 1000 * math.min(2 ^ offers, 60), ref)
return queue
