-- Append a batch of events, and drop the oldest beyond a size. Each entry holds the total size up to it.
local stream, batch, keep_ms, most_bytes = prefix .. 'events:' .. ref, ARGV[1], ARGV[2], tonumber(ARGV[3])
local OVERHEAD_BYTES = 100
local last = redis.call('XREVRANGE', stream, '+', '-', 'COUNT', 1)[1]
if last and last[2][4] == batch then -- An earlier run of this script added the batch.
  return
end
local total = last and tonumber(last[2][2]) or 0
for index = 4, #ARGV do
  total = total + #ARGV[index] + OVERHEAD_BYTES
  redis.call('XADD', stream, '*', 'total', total, 'batch', batch, 'event', ARGV[index])
end
while total > most_bytes do
  local first = redis.call('XRANGE', stream, '-', '+', 'COUNT', 1)[1]
  if total - tonumber(first[2][2]) < most_bytes then
    break
  end
  redis.call('XDEL', stream, first[1])
end
redis.call('PEXPIRE', stream, keep_ms)
-- This set lets a search for a person find every stream without visiting every agent.
local emitters = prefix .. 'emitters'
redis.call('ZREMRANGEBYSCORE', emitters, '-inf', now)
redis.call('ZADD', emitters, now + tonumber(keep_ms), ref)
if redis.call('PTTL', emitters) < tonumber(keep_ms) then
  redis.call('PEXPIRE', emitters, keep_ms)
end
