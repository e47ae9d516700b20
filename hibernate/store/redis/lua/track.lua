-- Make Redis agree with an agent's head, which the caller has just read from the store.
local state, wake_at, listens, seen, head, has_reason, alerts, sites, queue, inbox, enqueue = unpack(ARGV, 1, 11)
local card = ARGV[12] and { started = ARGV[12], name = ARGV[13], sealed_name = ARGV[14], tags = ARGV[15] }
local has_unseen = tonumber(inbox) > tonumber(seen)
enqueue, alerts = enqueue == '1', alerts == '1'
local known, old = redis.call('EXISTS', control) == 1, entry()
local news = tonumber(inbox) > number('inbox')
if news then
  -- Any message that Redis has missed may be an order.
  redis.call('HSET', control, 'inbox', inbox, 'urgent', inbox)
end

if known then
  if not field('queue') then -- Its head could not be read before.
    redis.call('HSET', control, 'queue', queue)
  end
  if field('lease') then
    if news then
      nudge()
    end
    set_due(field('expires'))
    return index_as('running', UNSURE, card)
  end
  -- Either side may be the stale one, since the head was read a moment ago. A wake settles it.
  if field('head') ~= head or (news and (has_unseen or not has_ended(state))) then
    return make_ready(enqueue, UNSURE, card)
  end
  state = field('state')
  -- The due time may be all that was lost.
  if not redis.call('ZSCORE', due, ref) then
    if state == 'ready' then
      return make_ready(enqueue, UNSURE, card)
    end
    leave_idle(field('wake_at') or '')
  end
  local mark = old and old.state == state and old.mark or idle_mark(state, has_reason)
  return index_as(state, mark, card, alerts, sites)
end

-- Redis has no control hash. If the index has an end that the head does not, a wake settles which is right.
local is_disputed = old and has_ended(old.state) and old.state ~= state
if has_ended(state) and not (is_disputed or has_unseen) then
  set_due(nil)
  redis.call('DEL', control, work)
  redis.call('SREM', prefix .. 'unflushed', ref)
  redis.call('ZREM', timers, ref)
  return index_as(state, idle_mark(state, has_reason), card, alerts, sites)
end
redis.call('HSET', control, 'state', state, 'queue', queue, 'head', head)
if is_disputed or state == 'ready' or state == 'running' or has_unseen then
  local is_new = state == 'ready' and inbox == '0' and has_reason == '0' and not is_disputed
  local server = is_new and identity()
  if server then -- If that head is out of date, the wake that is now due finds out.
    redis.call('HSET', control, 'open', server)
  end
  return make_ready(enqueue, is_new and PLAIN or UNSURE, card)
end
leave_idle(wake_at, listens == '1')
index_as(state, idle_mark(state, has_reason), card, nil, sites)
