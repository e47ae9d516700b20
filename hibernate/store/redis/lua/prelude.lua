-- Put before every script. KEYS: the set of due times, then one agent's control hash and its working copy.
local due, control, work = KEYS[1], KEYS[2], KEYS[3]
local prefix = string.sub(due, 1, -#'due' - 1)
local ref = control and string.sub(control, #prefix + #'control:' + 1)
local time = redis.call('TIME')
local now = tonumber(time[1]) * 1000 + math.floor(tonumber(time[2]) / 1000)

-- For scripts that go through many agents.
local function turn_to(agent)
  ref, control, work = agent, prefix .. 'control:' .. agent, prefix .. 'work:' .. agent
end

local function field(name)
  return redis.call('HGET', control, name)
end

local function number(name)
  return tonumber(field(name)) or 0
end

local function nightly_generation()
  return tonumber(redis.call('GET', prefix .. 'nightly')) or 0
end

-- Says when somebody should next look at the agent. With no time, only a message will wake it.
local function look_at(at)
  redis.call('HDEL', control, 'offers')
  if at then
    redis.call('ZADD', due, at, ref)
  else
    redis.call('ZREM', due, ref)
  end
end

local function drop_chunks(first_argument)
  for index = first_argument, #ARGV do
    redis.call('HDEL', work, ARGV[index])
  end
end
