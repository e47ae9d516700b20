-- Functions shared by the scripts that wake agents.
-- scripts.py defines `rq_jobs` and `rq_queue`, the prefixes of RQ's keys, and `job_prefix`, that of our job
-- ids.

-- Return the agent that one of our jobs is for, and the microsecond when it was made. Nil for other jobs.
local function parse_job(id)
  if string.sub(id, 1, #job_prefix) == job_prefix then
    return string.match(string.sub(id, #job_prefix + 1), '^(%x+)%-(%d+)$')
  end
end

-- Tell whether the agent's latest job is still on its queue.
-- Queues are first in, first out, so a job that is older than the first one has been taken.
local function job_is_waiting(queue)
  local job = field('job')
  local first = job and redis.call('EXISTS', rq_jobs .. job) == 1
    and redis.call('LINDEX', rq_queue .. queue, 0)
  if not first then
    return false
  end
  local _, first_made = parse_job(first)
  local _, made = parse_job(job)
  return not first_made or first_made <= made
end

-- Return the present time as RQ writes it, in UTC. Redis's Lua has no calendar.
local function rq_timestamp()
  local seconds = tonumber(time[1])
  -- Years are counted from 1 March 1600, so that a leap day is the last of its year, century and era.
  local day = math.floor(seconds / 86400) + 135080
  local year = 1600
  for _, span in ipairs({ { 400, 146097, math.huge }, { 100, 36524, 3 }, { 4, 1461, 24 }, { 1, 365, 3 } }) do
    local years, days, most = unpack(span)
    local count = math.min(math.floor(day / days), most)
    year, day = year + count * years, day - count * days
  end
  local month = math.floor((5 * day + 2) / 153) -- From March, each five months have 153 days.
  return string.format('%04d-%02d-%02dT%02d:%02d:%02d.%06dZ',
    month < 10 and year or year + 1, (month + 2) % 12 + 1, day - math.floor((153 * month + 2) / 5) + 1,
    math.floor(seconds / 3600) % 24, math.floor(seconds / 60) % 60, seconds % 60, tonumber(time[2]))
end

-- Enqueue an RQ job for the agent, unless one is waiting. Calling RQ afterwards would cost a second sync.
local function enqueue_job(goes_first)
  local queue, made = field('queue'), time[1] .. string.sub('00000' .. time[2], -6)
  if goes_first then -- It takes the age of the first job, so that the queue stays in order.
    local agent, first_made = parse_job(redis.call('LINDEX', rq_queue .. queue, 0) or '')
    if agent == ref then
      return
    end
    made = first_made or made
  elseif job_is_waiting(queue) then
    return
  end
  local id = job_prefix .. ref .. '-' .. made
  local call = '["' .. job_function .. '",null,["' .. ref .. '"],{}]'
  redis.call('HSET', control, 'job', id)
  local made_at = rq_timestamp()
  redis.call('HSET', rq_jobs .. id, 'data', call, 'description', job_function,
    'origin', queue, 'status', 'queued', 'created_at', made_at, 'enqueued_at', made_at,
    'timeout', -1, 'result_ttl', 0, 'failure_ttl', 3600)
  redis.call('EXPIRE', rq_jobs .. id, 86400) -- A worker may be killed before it deletes the job.
  redis.call(goes_first and 'LPUSH' or 'RPUSH', rq_queue .. queue, id)
  redis.call('SADD', rq_queues, rq_queue .. queue)
end

-- Return since when the agent has had something to do, or else the present time.
local function due_since()
  local state, wake_at, ready_at = unpack(redis.call('HMGET', control, 'state', 'wake_at', 'ready_at'))
  return math.min(tonumber(wake_at) or (state == 'ready' and tonumber(ready_at)) or now, now)
end

-- Mark the agent as ready, and enqueue its job if asked. It is due in a second, in case the job is lost.
local function make_ready(enqueue, mark, card)
  redis.call('HSET', control, 'state', 'ready', 'ready_at', due_since())
  redis.call('HDEL', control, 'note', 'wake_at', 'listens')
  redis.call('PERSIST', control)
  set_due(now + 1000)
  redis.call('ZREM', timers, ref)
  index_as('ready', mark or UNSURE, card)
  if enqueue then
    enqueue_job()
  end
end

-- Set the timer of an agent with nothing to do now. If it `listens`, any signal wakes it; otherwise an order.
local function leave_idle(wake_at, listens)
  if listens then
    redis.call('HSET', control, 'listens', 1)
  end
  if wake_at ~= '' then
    redis.call('HSET', control, 'wake_at', wake_at)
  end
  -- A due time moves on with each offer of a job, so it cannot show how late a timer is.
  if wake_at ~= '' and field('state') ~= 'ready' then
    redis.call('ZADD', timers, wake_at, ref)
  else
    redis.call('ZREM', timers, ref)
  end
  set_due(wake_at ~= '' and wake_at)
end

-- Tell the lease holder how many messages there are, and which is the last that may be an order.
local function nudge()
  local news = ref .. ' ' .. (field('inbox') or '0') .. ' ' .. (field('urgent') or '0')
  redis.call('PUBLISH', prefix .. 'nudges:' .. field('worker'), news)
end

local function has_ended(state)
  return state == 'completed' or state == 'failed' or state == 'cancelled'
end
