-- End a claim on the attention queue: for good, or until another try after a pause.
-- A claim that is out of date is ignored, since the agent may have continued and stopped again.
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
