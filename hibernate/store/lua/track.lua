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
      redis.call('PUBLISH', nudges .. field('worker'), ref .. ' ' .. inbox)
    end
    return false
  end
  -- Either side may be the stale one, since the head was read a moment ago. A wake settles it.
  if field('head') ~= head or (news and not has_ended(state)) then
    return make_ready(ref)
  end
  return false
end

look_at(ref, nil)
if has_ended(state) then
  redis.call('DEL', control)
  return false
end
redis.call('HSET', control, 'state', state, 'queue', queue, 'head', head)
if state == 'ready' or state == 'running' or tonumber(inbox) > tonumber(seen) then
  return make_ready(ref)
end
if state == 'hibernated' and wake_at ~= '' then
  redis.call('HSET', control, 'wake_at', wake_at)
  look_at(ref, wake_at)
end
return false
