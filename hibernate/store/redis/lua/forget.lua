-- Remove every trace of an agent that has expired or is erased.
redis.call('DEL', control, work, prefix .. 'events:' .. ref, prefix .. 'limit-turns:' .. ref)
redis.call('DEL', prefix .. 'mail:' .. ref, prefix .. 'line:' .. ref, prefix .. 'turns:' .. ref)
for _, set in ipairs({ due, timers, attention, prefix .. 'held', prefix .. 'emitters', prefix .. 'approvals' }) do
  redis.call('ZREM', set, ref)
end
redis.call('SREM', prefix .. 'unflushed', ref)
redis.call('HDEL', prefix .. 'tellings', ref)
local old = entry()
if old then
  remove_entry(old)
  remove_card(old)
  regroup(old, nil)
end
