-- Say which generation the nightly rules in the store have reached.
if tonumber(ARGV[1]) > nightly_generation() then
  redis.call('SET', prefix .. 'nightly', ARGV[1])
end
