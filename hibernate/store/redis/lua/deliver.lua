-- Announce an inbox message that is already in the store. Returns 0 if Redis has forgotten the agent.
local message, is_order = tonumber(ARGV[1]), ARGV[2] == '1'
local state, known = field('state'), number('inbox')
if not (state and field('queue')) then
  return 0
end
if message <= known then
  return 1
end
-- Any message that Redis has missed may be an order.
local has_missed = message > known + 1
local is_urgent = is_order or has_missed
redis.call('HSET', control, 'inbox', message)
if is_urgent then
  redis.call('HSET', control, 'urgent', is_order and message or message - 1)
end
if is_order then
  redis.call('HSET', control, 'order', message)
end
if field('lease') then
  nudge()
elseif has_ended(state) then
  -- It ended after the sender had looked, so a worker has to report the signal as unread.
  if has_missed or not is_order then
    make_ready(true)
  end
elseif field('listens') or is_urgent then
  make_ready(true, (is_urgent or state ~= 'hibernated') and UNSURE or PLAIN)
end
return 1
