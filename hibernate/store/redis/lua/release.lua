-- Give up the lease, and leave the agent in the given state, or ready if a message has arrived meanwhile.
local lease, state, wake_at, listens, seen, head, has_reason, alerts, sites = unpack(ARGV, 1, 9)
local note, cache_ms, held_by, enqueue = unpack(ARGV, 10, 13)
if field('lease') ~= lease then
  return
end
-- A turn at a limit that came during this lease wakes the agent. One that it cannot use goes to the next.
local turns, has_turn = prefix .. 'limit-turns:' .. ref, false
local offers = redis.call('HGETALL', turns)
for index = 1, #offers, 2 do
  local bucket, offered_at = string.match(offers[index + 1], '(%S+) %d+ (%d+)')
  local is_asleep = state == 'hibernated' and held_by == ''
  if (is_asleep and tonumber(offered_at) >= number('since')) or (state == 'ready' and wake_at == '') then
    has_turn = true
  else
    redis.call('HDEL', turns, offers[index])
    redis.call('ZREM', prefix .. 'limit-places:' .. bucket, offers[index])
    redis.call('ZREM', prefix .. 'limit-starts:' .. bucket, offers[index])
    redis.call('ZADD', prefix .. 'limits-due', now, bucket)
  end
end
redis.call('HDEL', control, 'lease', 'worker', 'expires', 'since', 'waited', 'alone', 'note', 'rest')
redis.call('HSET', control, 'state', state, 'head', head)
if field('open') == 'shut' and not has_ended(state) then
  redis.call('HDEL', control, 'open')
end
if number('urgent') <= tonumber(seen) then
  redis.call('HDEL', control, 'doubts')
end
if number('inbox') <= tonumber(seen) then
  redis.call('DEL', prefix .. 'mail:' .. ref)
end
if note ~= '' then
  redis.call('HSET', control, 'note', note)
end
if state == 'ready' and wake_at ~= '' then
  redis.call('HINCRBY', control, 'handbacks', 1)
else
  redis.call('HDEL', control, 'handbacks', 'errors', 'erred')
end
if state == 'hibernated' and held_by == '' then
  redis.call('HDEL', control, 'crashes', 'strikes')
elseif state == 'needs_attention' and field('crashes') then
  -- A retry of a quarantined agent runs in quarantine again, but with no strikes.
  redis.call('HSET', control, 'crashes', math.min(number('crashes'), QUARANTINE_FROM))
  redis.call('HDEL', control, 'strikes')
end
-- The caller passes a time only when the store has all of the working copy.
if cache_ms ~= '' then
  drop_chunks(14)
  redis.call('HDEL', work, 'manifest', 'commit')
  redis.call('SREM', prefix .. 'unflushed', ref)
  redis.call('PEXPIRE', work, cache_ms)
end
if has_ended(state) then
  -- A signal that arrived since the worker last looked has to be reported as unread.
  local unseen = number('inbox') - tonumber(seen)
  if unseen > 1 or (unseen == 1 and number('order') ~= number('inbox')) then
    return make_ready(enqueue == '1')
  end
  set_due(nil)
  redis.call('DEL', work)
  redis.call('ZREM', prefix .. 'approvals', ref)
  index_as(state, idle_mark(state, has_reason), nil, alerts == '1', sites)
  redis.call('PEXPIRE', control, cache_ms)
  return
end

-- A message may have arrived since the worker last looked; sleeping now would lose it.
local has_news = number(listens == '1' and 'inbox' or 'urgent') > tonumber(seen)
if has_turn then
  make_ready(false)
  return enqueue == '1' and enqueue_job(true) or nil
end
if has_news or (state == 'ready' and wake_at == '') then
  return make_ready(enqueue == '1')
end
leave_idle(wake_at, listens == '1')
index_as(state, idle_mark(state, has_reason), nil, nil, sites)
if held_by ~= '' then
  redis.call('ZADD', prefix .. 'held', held_by, ref)
end
