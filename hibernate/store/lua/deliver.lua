-- Announce an inbox message that is already in the store.
-- Returns a queue if the agent should be woken, and 0 if Redis has forgotten it.
local ref, message, urgent, nudges = unpack(ARGV)
local state = field('state')
if not state then
  return 0
end
redis.call('HSET', control, 'inbox', math.max(number('inbox'), tonumber(message)))
if urgent == '1' then
  redis.call('HSET', control, 'urgent', math.max(number('urgent'), tonumber(message)))
end
if field('lease') then
  nudge(nudges, ref, message)
elseif state == 'hibernated' or (state == 'needs_attention' and urgent == '1') then
  return make_ready(ref)
end
return false
