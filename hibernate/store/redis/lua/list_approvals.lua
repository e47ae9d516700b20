-- List the agent among those that wait for an approval, or with no time take it out.
local since, lease, head = unpack(ARGV)
local holder = field('lease')
if lease ~= '' and holder ~= lease then
  return
end
-- A reader's head may be stale. That is no reason to leave an agent out, since each reader checks the list.
if since == '' and (lease ~= '' or not field('state') or (not holder and field('head') == head)) then
  redis.call('ZREM', prefix .. 'approvals', ref)
elseif since ~= '' and field('state') then
  redis.call('ZREM', prefix .. 'approvals', '') -- A full Redis lets a script write once it has deleted.
  redis.call('ZADD', prefix .. 'approvals', since, ref)
end
