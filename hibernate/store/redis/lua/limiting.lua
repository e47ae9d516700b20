-- Functions shared by the scripts of limits. limits.py describes the keys.
local limits, limits_due = prefix .. 'limits', prefix .. 'limits-due'
-- A turn is offered this long before its time, so that waking its agent wastes none of the rate.
local LEAD_MS, MOST_TURNS = 250, 500

local function keys_of(bucket)
  return prefix .. 'limit-line:' .. bucket, prefix .. 'limit-places:' .. bucket, prefix .. 'limit-starts:' .. bucket
end

-- Return the time since which this Redis has certainly heard of every call.
local function knows_since()
  local server = identity() or ''
  if redis.call('HGET', limits, 'identity') ~= server then
    redis.call('HDEL', limits, 'identity') -- A full Redis lets a script write once it has deleted.
    redis.call('HSET', limits, 'identity', server, 'since', now)
  end
  return tonumber(redis.call('HGET', limits, 'since'))
end

-- Record a worker's definitions of a limit, from this argument on, and drop those that no worker has renewed.
local function define(limit, first_used, lease_ms, first_argument)
  local key = prefix .. 'limit:' .. limit
  redis.call('ZREMRANGEBYSCORE', key, 0, now)
  for index = first_argument, #ARGV do
    redis.call('ZADD', key, now + lease_ms, ARGV[index])
  end
  redis.call('HSET', limits, limit, first_used .. ' ' .. lease_ms)
  return redis.call('ZRANGE', key, 0, -1)
end

-- Return what all the definitions of a bucket's limit come to.
local function rules_of(bucket)
  local limit = string.match(bucket, '^%x+')
  local first_used, lease_ms = string.match(redis.call('HGET', limits, limit) or '0 0', '(%d+) (%d+)')
  local rules = { rates = {}, longest = 0, concurrent = math.huge, lease_ms = tonumber(lease_ms), opens = 0 }
  for _, definition in ipairs(redis.call('ZRANGE', prefix .. 'limit:' .. limit, 0, -1)) do
    local calls, window, concurrent = string.match(definition, '(%d+) (%d+) (%d+)')
    if calls ~= '0' then
      rules.rates[#rules.rates + 1] = { tonumber(calls), tonumber(window) }
      rules.longest = math.max(rules.longest, tonumber(window))
    end
    rules.concurrent = concurrent == '0' and rules.concurrent or math.min(rules.concurrent, tonumber(concurrent))
  end
  -- Redis may have lost calls. Those leave the window by then, and live workers have renewed their places.
  local since = knows_since()
  if tonumber(first_used) < since then
    rules.opens = since + rules.longest + (rules.concurrent < math.huge and rules.lease_ms / 2 or 0)
  end
  return rules
end

local function score_at(key, rank)
  return tonumber(redis.call('ZRANGE', key, rank, rank, 'WITHSCORES')[2])
end

-- Return the time from which one more call may begin, or nil while every place is taken.
local function next_opening(bucket, rules)
  local _, places, starts = keys_of(bucket)
  if redis.call('ZCARD', places) >= rules.concurrent then
    return nil
  end
  local from = math.max(now, math.ceil(rules.opens))
  for _, rate in ipairs(rules.rates) do
    if redis.call('ZCARD', starts) >= rate[1] then
      from = math.max(from, score_at(starts, -rate[1]) + rate[2])
    end
  end
  return from
end

local function hold(bucket, holder, until_ms)
  local _, places, starts = keys_of(bucket)
  redis.call('ZADD', places, until_ms, holder)
  redis.call('ZADD', starts, until_ms, holder)
end

local function let_go(bucket, holder)
  local _, places, starts = keys_of(bucket)
  redis.call('ZREM', places, holder)
  redis.call('ZREM', starts, holder)
end

-- Offer turns to the first waiters, as far as the limit allows, and set when to look at the bucket again.
local function advance(bucket)
  local line, places, starts = keys_of(bucket)
  local rules, sleepers, look_at = rules_of(bucket), {}, now
  redis.call('ZREMRANGEBYSCORE', places, 0, now)
  redis.call('ZREMRANGEBYSCORE', starts, 0, now - rules.longest)
  for _ = 1, MOST_TURNS do
    local ticket = redis.call('ZRANGE', line, 0, 0)[1]
    local from = ticket and next_opening(bucket, rules)
    if not ticket then -- The last look deletes the bucket's keys.
      look_at = math.max(score_at(places, -1) or 0, (score_at(starts, -1) or -math.huge) + rules.longest)
      break
    elseif not from or from > now + LEAD_MS then
      look_at = from and from - LEAD_MS or score_at(places, 0)
      break
    end
    redis.call('ZREM', line, ticket)
    turn_to(string.match(ticket, '^%x+'))
    local state = field('state')
    -- Any other agent has ended, or comes back for its place in the line when it next runs.
    if state == 'running' or state == 'ready' or (state == 'hibernated' and not field('note')) then
      hold(bucket, ticket, from + rules.lease_ms)
      redis.call('HSET', prefix .. 'limit-turns:' .. ref, ticket, string.format('%s %d %d', bucket, from, now))
      if field('lease') then
        redis.call('PUBLISH', prefix .. 'nudges:' .. field('worker') .. ':turns', ticket)
      else
        sleepers[#sleepers + 1] = ref
      end
    end
  end
  for index = #sleepers, 1, -1 do
    turn_to(sleepers[index])
    if field('state') == 'hibernated' then
      make_ready(false)
    end
    enqueue_job(true)
  end
  if look_at > 0 then
    redis.call('ZADD', limits_due, look_at, bucket)
  else
    redis.call('ZREM', limits_due, bucket)
  end
end
