-- Make senders read the agent's head: until its next release ('shut'), or for good ('erased').
if field('state') and field('open') ~= 'erased' then
  redis.call('HDEL', control, 'open') -- A full Redis lets a script write once it has deleted.
  redis.call('HSET', control, 'open', ARGV[1])
end
