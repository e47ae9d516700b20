-- Extend a lease. One that ran out still holds if nobody else has taken it. Returns the inbox's size.
local ref, lease, lease_ms = unpack(ARGV)
if field('lease') ~= lease then
  return false
end
local expires = now + tonumber(lease_ms)
-- In this order: a full Redis lets a script go on once it has deleted something, and this takes no new memory.
look_at(ref, expires)
redis.call('HSET', control, 'expires', expires)
return number('inbox')
