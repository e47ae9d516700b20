-- Take the lease for an operator's repair, whatever the agent's state. Returns the grant, or 0.
-- If the operator's process dies, the lease runs out and a worker wakes the agent.
local lease, worker, lease_ms, queue, inbox = unpack(ARGV)
-- Redis may have forgotten an agent that has ended, so its queue and inbox are written again.
redis.call('HSETNX', control, 'queue', queue)
if tonumber(inbox) > number('inbox') then
  redis.call('HSET', control, 'inbox', inbox, 'urgent', inbox)
end
redis.call('PERSIST', control)
local grant = acquire(lease, worker, tonumber(lease_ms), 'repair')
if grant and field('open') ~= 'erased' then -- The new head may refuse signals, or have more of them unread.
  redis.call('HSET', control, 'open', 'shut')
end
return grant or 0
