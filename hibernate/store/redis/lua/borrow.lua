-- Take the lease for an operator's repair, whatever the agent's state. If the operator dies, a worker follows.
local lease, worker, lease_ms, queue, inbox = unpack(ARGV)
-- Redis forgets an agent that has ended.
redis.call('HSETNX', control, 'queue', queue)
if tonumber(inbox) > number('inbox') then
  redis.call('HSET', control, 'inbox', inbox, 'urgent', inbox)
end
redis.call('PERSIST', control)
return acquire(lease, worker, tonumber(lease_ms), 'repair') or 0
