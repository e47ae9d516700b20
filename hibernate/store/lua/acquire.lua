-- Take the lease, if the agent has something to do and nobody else is doing it.
local ref, lease, worker, lease_ms, despite_attention = unpack(ARGV)
local state, holder = field('state'), field('lease')
if not state then
  return false
end
if holder and holder ~= lease and number('expires') > now then
  return false
end
local timer_due = state == 'hibernated' and field('wake_at') and number('wake_at') <= now
if not (holder or state == 'ready' or timer_due or (state == 'needs_attention' and despite_attention == '1')) then
  return false
end

local expires = now + tonumber(lease_ms)
redis.call('HSET', control, 'state', 'running', 'lease', lease, 'worker', worker, 'expires', expires)
if holder ~= lease then
  redis.call('HDEL', work, 'commit')
end
redis.call('HDEL', control, 'note')
redis.call('PERSIST', work)
look_at(ref, expires)
return { holder and 1 or 0, number('inbox'), redis.call('HGET', work, 'manifest') or '', redis.call('HKEYS', work) }
