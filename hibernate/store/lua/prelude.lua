-- Put before every script. KEYS: the set of due times, then the agent's control hash and its working copy.
local due, control, work = KEYS[1], KEYS[2], KEYS[3]
local time = redis.call('TIME')
local now = tonumber(time[1]) * 1000 + math.floor(tonumber(time[2]) / 1000)

local function field(name)
  return redis.call('HGET', control, name)
end

local function number(name)
  return tonumber(field(name)) or 0
end

-- Says when somebody should next look at the agent. With no time, only a message will wake it.
local function look_at(ref, at)
  redis.call('HDEL', control, 'offers')
  if at then
    redis.call('ZADD', due, at, ref)
  else
    redis.call('ZREM', due, ref)
  end
end

-- The caller enqueues a job on the queue returned. The due time covers for a job that gets lost.
local function make_ready(ref)
  redis.call('HSET', control, 'state', 'ready')
  redis.call('HDEL', control, 'note')
  redis.call('PERSIST', control)
  look_at(ref, now + 1000)
  return field('queue')
end

-- For an agent with nothing to do now. Only a hibernated one has a timer.
local function rest(ref, state, wake_at)
  if state == 'hibernated' and wake_at ~= '' then
    redis.call('HSET', control, 'wake_at', wake_at)
    look_at(ref, wake_at)
  else
    look_at(ref, nil)
  end
end

-- Tells the lease holder how many messages the agent has been sent.
local function nudge(channels, ref, inbox)
  redis.call('PUBLISH', channels .. field('worker'), ref .. ' ' .. inbox)
end

local function drop_chunks(first_argument)
  for index = first_argument, #ARGV do
    redis.call('HDEL', work, ARGV[index])
  end
end

local function has_ended(state)
  return state == 'completed' or state == 'failed' or state == 'cancelled'
end
