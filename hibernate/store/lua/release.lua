-- Give up the lease. Returns a queue if the agent should be woken again at once.
local ref, lease, state, wake_at, seen, head, note, cache_ms, delay_ms = unpack(ARGV, 1, 9)
if field('lease') ~= lease then
  return false
end
redis.call('HDEL', control, 'lease', 'worker', 'expires', 'wake_at')
redis.call('HSET', control, 'state', state, 'head', head)
if note ~= '' then
  redis.call('HSET', control, 'note', note)
end
-- The caller passes a time only when the store has all of the working copy.
if cache_ms ~= '' then
  drop_chunks(10)
  redis.call('HDEL', work, 'manifest', 'commit')
  redis.call('PEXPIRE', work, cache_ms)
  if has_ended(state) then
    redis.call('DEL', work)
    redis.call('PEXPIRE', control, cache_ms)
  end
end

if state == 'ready' and tonumber(delay_ms) > 0 then
  look_at(ref, now + tonumber(delay_ms))
  return false
end
-- A message may have arrived since the worker last looked; sleeping now would lose it.
local unseen = state == 'hibernated' and number('inbox') > tonumber(seen)
if state == 'ready' or unseen or (state == 'needs_attention' and number('urgent') > tonumber(seen)) then
  return make_ready(ref)
end
rest(ref, state, wake_at)
return false
