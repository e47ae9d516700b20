-- Shared by the scripts that grant leases.
-- `crashes` counts the leases in a row that ran out with no progress; `strikes`, those where it ran alone.
local BACK_OFF_FROM, ASIDE_FROM, MOST_CRASHES, MOST_STRIKES = 2, 3, 20, 3
local SENT_ALONG_BYTES = 65536

local function is_deadly()
  return number('strikes') >= MOST_STRIKES or number('crashes') >= MOST_CRASHES
end

local function bury(lease_ms)
  local crashes = redis.call('HINCRBY', control, 'crashes', 1)
  if field('alone') then
    redis.call('HINCRBY', control, 'strikes', 1)
  end
  redis.call('HSET', control, 'state', 'ready', 'ready_at', number('expires'))
  redis.call('HDEL', control, 'lease', 'worker', 'expires', 'alone')
  list_as('ready', UNSURE)
  if crashes >= BACK_OFF_FROM and number('strikes') ~= MOST_STRIKES then
    -- Scattered, so that agents which died together do not come back together.
    local scatter = 0.5 + tonumber(string.sub(ref, -2), 16) / 256
    rest(now + math.floor(lease_ms * math.min(2 ^ (crashes - BACK_OFF_FROM), 16) / 4 * scatter))
  end
end

local function has_work(role)
  local state, wake_at = field('state'), tonumber(field('wake_at'))
  if role == 'repair' then
    return true
  end
  if state == 'ready' then
    return role == 'local' or role == 'retry' or (wake_at or 0) <= now
  end
  return (wake_at and wake_at <= now) or (state == 'needs_attention' and role == 'retry')
end

-- The names of the chunks, and as many of them as are quick to send.
local function working_copy()
  local found, room = {}, SENT_ALONG_BYTES
  for _, name in ipairs(redis.call('HKEYS', work)) do
    local size = redis.call('HSTRLEN', work, name)
    local is_sent = name == 'manifest' or size <= room
    room = is_sent and room - size or room
    found[#found + 1] = name
    found[#found + 1] = is_sent and redis.call('HGET', work, name) or ''
  end
  return found
end

-- Take the lease, if the agent has something to do and nobody else is doing it.
-- Returns what Redis holds of it, or false, or 'aside' if it may kill a process that others share.
local function acquire(lease, worker, lease_ms, role)
  local holder = field('lease')
  if holder ~= lease then
    if holder and number('expires') <= now then
      bury(lease_ms)
    end
    if field('lease') or not has_work(role) then
      return false
    end
    if role == 'shared' and number('crashes') >= ASIDE_FROM then
      return 'aside'
    end
    redis.call('HDEL', work, 'commit')
    redis.call('HSET', control, 'waited', now - due_since())
  end
  -- Why the last worker handed it back stays visible until one can run it.
  if field('state') ~= 'ready' and holder ~= lease then
    redis.call('HDEL', control, 'note')
  end
  redis.call('HSET', control, 'state', 'running', 'lease', lease, 'worker', worker, 'expires', now + lease_ms)
  redis.call('HSET', control, 'since', now)
  if role == 'alone' then
    redis.call('HSET', control, 'alone', 1)
  end
  redis.call('HDEL', control, 'wake_at', 'ready_at', 'listens', 'job')
  redis.call('ZREM', prefix .. 'held', ref)
  redis.call('PERSIST', work)
  look_at(now + lease_ms)
  redis.call('ZREM', timers, ref)
  list_as('running', UNSURE)
  local is_condemned = role ~= 'local' and role ~= 'retry' and is_deadly()
  return {
    ref, lease, number('inbox'), number('urgent'), number('crashes'), is_condemned and 1 or 0,
    number('handbacks'), number('waited'), working_copy(),
  }
end
