-- If no live worker has anything to do, return when agents are next due, and move the clock to `to`.
-- Return nothing while the fleet is busy. A lease of a worker in `dead` only has to run out.
local skipped_key, identity, to, window_ms = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local rq_queue, dead = ARGV[5], {}
for index = 6, #ARGV do
  dead[ARGV[index]] = true
end
if not redis.call('ZSCORE', due, 'rebuilt ' .. identity) or redis.call('EXISTS', prefix .. 'rebuilding') == 1 then
  return false
end

-- A job is offered again within a minute, so no agent with work to do is due later than that.
local soon = redis.call('ZRANGEBYSCORE', due, '-inf', now + 61000, 'WITHSCORES')
local is_recovering = 0
for index = 1, #soon, 2 do
  turn_to(soon[index])
  local state = field('state')
  local is_waiting = state == 'hibernated' or state == 'paused' or (state == 'ready' and number('wake_at') > now)
  if tonumber(soon[index + 1]) <= now or not (is_waiting or (dead[field('worker')] and number('expires') > now)) then
    return false
  end
  -- One whose timer has come stays hibernated until a worker takes its job, and is due again with each offer.
  if field('offers') and redis.call('LLEN', rq_queue .. (field('queue') or '')) > 0 then
    return false
  end
  if state == 'ready' or state == 'running' then
    is_recovering = 1
  end
end

if to and to > now then
  local seconds = math.ceil((to - now) / 1000)
  -- Redis expires keys by its own clock.
  for _, key in ipairs(redis.call('KEYS', '*')) do
    local left = redis.call('PTTL', key)
    if left > 0 then
      redis.call('PEXPIRE', key, left - 1000 * seconds)
    end
  end
  redis.call('INCRBY', skipped_key, seconds)
end

local times, first = {}, redis.call('ZRANGEBYSCORE', due, '-inf', '(+inf', 'WITHSCORES', 'LIMIT', 0, 1)[2]
local next_due = first and redis.call('ZRANGEBYSCORE', due, first, first + window_ms, 'WITHSCORES') or {}
for index = 2, #next_due, 2 do
  times[#times + 1] = tonumber(next_due[index])
end
return { tonumber(redis.call('GET', skipped_key)), is_recovering, times }
