-- Extend a lease. One that ran out still holds if nobody else has taken it. Returns the inbox's size.
local ref, lease, lease_ms = unpack(ARGV)
if field('lease') ~= lease then
  return false
end
local expires = now + tonumber(lease_ms)
redis.call('HSET', control, 'expires', expires)
look_at(ref, expires)
return number('inbox')
