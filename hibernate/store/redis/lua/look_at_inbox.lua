-- Tell a sender what Redis knows of an inbox. With `turn_ms`, it joins the line or keeps its place there.
local sender, turn_ms = ARGV[1], tonumber(ARGV[2])
local line, turns = prefix .. 'line:' .. ref, prefix .. 'turns:' .. ref
for _, gone in ipairs(redis.call('ZRANGEBYSCORE', turns, 0, now)) do
  leave_line(gone)
end
if turn_ms then
  leave_line('') -- A full Redis lets a script write once it has deleted.
  redis.call('ZADD', line, 'NX', time[1] .. string.sub('00000' .. time[2], -6), sender)
  redis.call('ZADD', turns, now + turn_ms, sender)
  local keep_ms = math.max(turn_ms, redis.call('PTTL', turns))
  redis.call('PEXPIRE', line, keep_ms)
  redis.call('PEXPIRE', turns, keep_ms)
end
local ahead = redis.call('ZRANK', line, sender) or redis.call('ZCARD', line)

local open, server = field('open') or '', identity()
local is_usable = server and field('queue') and not field('note') and open ~= 'shut' and open ~= 'erased'
if is_usable and string.sub(open, 1, #server) ~= server then
  open = server .. '?' .. time[1] .. time[2]
  redis.call('HDEL', control, 'open', 'settled')
  redis.call('HSET', control, 'open', open)
end
local is_open = is_usable and open == server and not has_ended(field('state'))
local floor, listed = doubts()
return { ahead, number('inbox'), is_open and 1 or 0, is_usable and open or '', number('settled'), floor, listed }
