-- Tell a request's senders that the store has its reply. It is a list, so that one of them can block on it.
local id, lifetime_ms = unpack(ARGV)
local key = prefix .. 'replied:' .. ref .. ':' .. id
redis.call('RPUSH', key, '')
redis.call('PEXPIRE', key, lifetime_ms)
