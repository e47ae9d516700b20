-- Announce an inbox message that is already in the store. Returns 0 if Redis has forgotten the agent.
local message, is_order = tonumber(ARGV[1]), ARGV[2] == '1'
local sealed, sender, token, settled = unpack(ARGV, 3, 6)
local MOST_MAIL, MAIL_MS = 16, 300000
if sender ~= '' then
  leave_line(sender)
end
local state, known = field('state'), number('inbox')
if not (state and field('queue')) then
  return 0
end
-- The sender read the head after it got this token, and nothing has shut the inbox since.
if token ~= '' and field('open') == token then
  redis.call('HSET', control, 'open', string.match(token, '^%x+'))
  if settled ~= '0' then
    redis.call('HSET', control, 'settled', settled)
  end
end

-- Pass the message's bytes to the worker that is about to read it.
local function carry()
  if sealed == '' or not (field('lease') or field('state') == 'ready') then
    return
  end
  local mail = prefix .. 'mail:' .. ref
  redis.call('RPUSH', mail, ARGV[1] .. ' ' .. sealed)
  redis.call('LTRIM', mail, -MOST_MAIL, -1)
  redis.call('PEXPIRE', mail, MAIL_MS)
  if field('lease') then
    redis.call('PUBLISH', prefix .. 'nudges:' .. field('worker') .. ':mail', ref .. ' ' .. ARGV[1] .. ' ' .. sealed)
  end
end

local floor, listed = doubts()
if message <= known then
  for index, doubted in ipairs(listed) do
    if doubted == message and not is_order then
      table.remove(listed, index)
      set_doubts(number('urgent'), floor, listed)
      break
    end
  end
  carry()
  return 1
end
-- Any message that Redis has missed may be an order.
local has_missed = message > known + 1
local is_urgent = is_order or has_missed
redis.call('HSET', control, 'inbox', message)
if is_urgent then
  local urgent = is_order and message or message - 1
  for doubted = math.max(known + 1, urgent - MOST_DOUBTS), urgent do
    listed[#listed + 1] = doubted
  end
  set_doubts(urgent, floor, listed)
end
if is_order then
  redis.call('HSET', control, 'order', message)
end
if field('lease') then
  carry()
  nudge()
elseif has_ended(state) then
  -- It ended after the sender had looked, so a worker has to report the signal as unread.
  if has_missed or not is_order then
    make_ready(true)
  end
else
  if field('listens') or is_urgent then
    make_ready(true, (is_urgent or state ~= 'hibernated') and UNSURE or PLAIN)
  end
  carry()
end
return 1
