-- Make Redis agree with an agent's head. Returns a queue if the agent should be woken.
local ref, head, state, queue, wake_at, seen, inbox, nudges = unpack(ARGV)
local known = redis.call('EXISTS', control) == 1
local news = tonumber(inbox) > number('inbox')
if news then
  redis.call('HSET', control, 'inbox', inbox)
end

if known then
  if field('lease') then
    if news then
      nudge(nudges, ref, inbox)
    end
    look_at(ref, field('expires'))
    return false
  end
  -- Either side may be the stale one, since the head was read a moment ago. A wake settles it.
  if field('head') ~= head or (news and not has_ended(state)) then
    return make_ready(ref)
  end
  -- The due time may be all that was lost.
  if not redis.call('ZSCORE', due, ref) then
    if field('state') == 'ready' then
      return make_ready(ref)
    end
    rest(ref, field('state'), field('wake_at') or '')
  end
  return false
end

if has_ended(state) then
  look_at(ref, nil)
  redis.call('DEL', control, work)
  return false
end
redis.call('HSET', control, 'state', state, 'queue', queue, 'head', head)
if state == 'ready' or state == 'running' or tonumber(inbox) > tonumber(seen) then
  return make_ready(ref)
end
rest(ref, state, wake_at)
return false
