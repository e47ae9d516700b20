-- This comes before every script. KEYS: the set of due times, then an agent's control hash and working copy.
--
-- The fields of the control hash:
--   state, queue    The agent's state, and the RQ queue of its wakes.
--   head            The version of the head with which it was last released.
--   inbox           The number of its last message.
--   urgent, order   The number of the last message that may be an order, and of the last known to be one.
--   doubts          `urgent`, a lower number, and those between the two that may be orders.
--   open            This server's identity, if senders need not read the head. Or a token, 'shut' or 'erased'.
--   settled         How many messages, at least, are not unread signals.
--   listens         Set if any signal wakes it. Otherwise only an order does.
--   wake_at         When its timer fires, or its back-off ends.
--   ready_at        When it became ready.
--   waited          How long it had been due when it was leased.
--   job, offers     Its latest RQ job, and how often the scheduler has found it due since it last changed.
--   lease, worker   The current lease, and its holder.
--   since, expires  When the lease was taken, and when it runs out.
--   alone           Set if the lease holder's process runs no other agent.
--   crashes         How many leases in a row have run out with no progress.
--   strikes         How many of those ran out while it was alone.
--   handbacks       How many workers in a row could not run it.
--   errors, erred   How many wakes in a row ended in an error of the runtime's, and the last one's lease.
--   rest            Set while it lingers with commits that the store lacks. commit.py describes it.
--   note            Why the last worker did not run it, sealed.
local due, control, work = KEYS[1], KEYS[2], KEYS[3]
local prefix = string.sub(due, 1, -#'due' - 1)
local ref = control and string.sub(control, #prefix + #'control:' + 1)
local time = redis.call('TIME')
local now = tonumber(time[1]) * 1000 + math.floor(tonumber(time[2]) / 1000)

-- Point `ref`, `control` and `work` at another agent, in a script that handles many.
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

-- Set when the scheduler next enqueues a wake for the agent. With no time, only a message will wake it.
local function set_due(at)
  redis.call('HDEL', control, 'offers')
  if at then
    redis.call('ZADD', due, at, ref)
  else
    redis.call('ZREM', due, ref)
  end
end

-- Delete the chunks that the script's arguments name, from this argument on.
local function drop_chunks(first_argument)
  for index = first_argument, #ARGV do
    redis.call('HDEL', work, ARGV[index])
  end
end
