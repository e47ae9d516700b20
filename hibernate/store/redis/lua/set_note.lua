-- Say why the agent makes no progress, if the caller still holds the lease.
if field('lease') == ARGV[1] then
  redis.call('HSET', control, 'note', ARGV[2])
end
