-- End a claim to tell someone: for good, or until another try. The agent may have gone on and stopped again since.
local ends, pause_ms = tonumber(ARGV[1]), tonumber(ARGV[2])
if tonumber(redis.call('ZSCORE', prefix .. 'attention', ref)) ~= ends then
  return
end
if pause_ms then
  redis.call('ZADD', prefix .. 'attention', now + pause_ms, ref)
else
  redis.call('ZREM', prefix .. 'attention', ref)
  redis.call('HDEL', prefix .. 'tellings', ref)
end
