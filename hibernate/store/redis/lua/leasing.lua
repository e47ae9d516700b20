-- Functions shared by the scripts that grant leases.
-- The first two are the crashes after which an agent is delayed, and after which it is quarantined.
local BACK_OFF_FROM, QUARANTINE_FROM, MOST_CRASHES, MOST_STRIKES = 2, 3, 20, 3
local SENT_ALONG_BYTES = 65536

-- Tell whether the agent has killed too many workers to be run again.
local function keeps_crashing()
  return number('strikes') >= MOST_STRIKES or number('crashes') >= MOST_CRASHES
end

-- End a lease that has run out, count the crash, and back off if there have been several.
local function expire_lease(lease_ms)
  local crashes = redis.call('HINCRBY', control, 'crashes', 1)
  if field('alone') then
    redis.call('HINCRBY', control, 'strikes', 1)
  end
  redis.call('HSET', control, 'state', 'ready', 'ready_at', number('expires'))
  redis.call('HDEL', control, 'lease', 'worker', 'expires', 'alone', 'rest', 'note')
  index_as('ready', UNSURE)
  if crashes >= BACK_OFF_FROM and number('strikes') ~= MOST_STRIKES then
    -- The delay varies by ref, so that agents which died together do not come back together.
    local jitter = 0.5 + tonumber(string.sub(ref, -2), 16) / 256
    leave_idle(now + math.floor(lease_ms * math.min(2 ^ (crashes - BACK_OFF_FROM), 16) / 4 * jitter))
  end
end

-- Tell whether there is a reason to wake the agent now. leasing.py describes the roles.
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

-- Return each chunk's name and bytes, with '' for the bytes of those beyond the size limit.
local function working_copy()
  local found, bytes_left = {}, SENT_ALONG_BYTES
  for _, name in ipairs(redis.call('HKEYS', work)) do
    local size = redis.call('HSTRLEN', work, name)
    local is_sent = name == 'manifest' or size <= bytes_left
    bytes_left = is_sent and bytes_left - size or bytes_left
    found[#found + 1] = name
    found[#found + 1] = is_sent and redis.call('HGET', work, name) or ''
  end
  return found
end

-- Take the lease, if the agent has something to do and nobody else is doing it.
-- Returns the grant, or false, or 'aside' if the agent has to run in quarantine.
local function acquire(lease, worker, lease_ms, role)
  local holder = field('lease')
  if holder ~= lease then
    if holder and number('expires') <= now then
      expire_lease(lease_ms)
    end
    if field('lease') or not has_work(role) then
      return false
    end
    if role == 'shared' and number('crashes') >= QUARANTINE_FROM then
      return 'aside'
    end
    redis.call('HDEL', work, 'commit')
    redis.call('HSET', control, 'waited', now - due_since())
  end
  -- The note of why the last worker handed the agent back stays until a worker can run it.
  if field('state') ~= 'ready' and holder ~= lease then
    redis.call('HDEL', control, 'note')
  end
  redis.call('HSET', control, 'state', 'running', 'lease', lease, 'worker', worker, 'expires', now + lease_ms)
  redis.call('HSET', control, 'since', now)
  if role == 'alone' then
    redis.call('HSET', control, 'alone', 1)
  end
  redis.call('HDEL', control, 'wake_at', 'ready_at', 'listens', 'job', 'rest')
  redis.call('ZREM', prefix .. 'held', ref)
  redis.call('PERSIST', work)
  set_due(now + lease_ms)
  redis.call('ZREM', timers, ref)
  index_as('running', UNSURE)
  local must_stop = role ~= 'local' and role ~= 'retry' and keeps_crashing()
  local mail = redis.call('LRANGE', prefix .. 'mail:' .. ref, 0, -1)
  redis.call('DEL', prefix .. 'mail:' .. ref)
  return {
    ref, lease, number('inbox'), number('urgent'), number('crashes'), must_stop and 1 or 0,
    number('handbacks'), number('waited'), working_copy(), mail,
  }
end
