-- Delete the named fields of the control hash, if the caller still holds the lease.
if field('lease') == ARGV[1] then
  redis.call('HDEL', control, unpack(ARGV, 2))
end
