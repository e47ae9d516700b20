-- Record the generation that the nightly rules in the store have reached, unless a later one is recorded.
if tonumber(ARGV[1]) > nightly_generation() then
  redis.call('SET', prefix .. 'nightly', ARGV[1])
end
