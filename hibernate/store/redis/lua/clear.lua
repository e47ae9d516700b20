-- Delete fields that the lease holder has shown to be out of date.
if field('lease') == ARGV[1] then
  redis.call('HDEL', control, unpack(ARGV, 2))
end
