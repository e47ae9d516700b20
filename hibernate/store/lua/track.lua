-- Make Redis agree with an agent's head.
local head, state, queue, wake_at, listens, seen, inbox = unpack(ARGV, 1, 7)
local enqueue = ARGV[8] == '1'
local known = redis.call('EXISTS', control) == 1
local news = tonumber(inbox) > number('inbox')
if news then
  -- Any message that Redis has missed may be an order.
  redis.call('HSET', control, 'inbox', inbox, 'urgent', inbox)
end

if known then
  if field('lease') then
    if news then
      nudge()
    end
    return look_at(field('expires'))
  end
  -- Either side may be the stale one, since the head was read a moment ago. A wake settles it.
  if field('head') ~= head or (news and not has_ended(state)) then
    return make_ready(enqueue)
  end
  -- The due time may be all that was lost.
  if not redis.call('ZSCORE', due, ref) then
    if field('state') == 'ready' then
      return make_ready(enqueue)
    end
    rest(field('wake_at') or '')
  end
  return
end

if has_ended(state) then
  look_at(nil)
  redis.call('DEL', control, work)
  return
end
redis.call('HSET', control, 'state', state, 'queue', queue, 'head', head)
if state == 'ready' or state == 'running' or tonumber(inbox) > tonumber(seen) then
  return make_ready(enqueue)
end
rest(wake_at, listens == '1')
