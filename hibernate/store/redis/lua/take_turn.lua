-- Join a limit's line, or take the turn that was offered. Returns the waiter's rank; the milliseconds until
-- the call may begin, or -1 if it has to wait; and the definitions of the limit that workers have.
local bucket, ticket, permit, rank, first_used, lease_ms = unpack(ARGV, 1, 6)
local line, places = keys_of(bucket)
local turns = prefix .. 'limit-turns:' .. ref
lease_ms = tonumber(lease_ms)
local definitions = define(string.match(bucket, '^%x+'), first_used, lease_ms, 7)

local function is_held(holder)
  return (tonumber(redis.call('ZSCORE', places, holder)) or 0) > now
end

if is_held(permit) then -- The reply to an earlier run of this script was lost.
  return { tonumber(rank), LEAD_MS, definitions }
end
if rank == '0' then
  local last = score_at(line, -1) or 0
  rank = redis.call('ZSCORE', line, ticket) or string.format('%.0f', math.max(now * 1000, last + 1))
end
if not (is_held(ticket) and redis.call('HGET', turns, ticket)) then
  redis.call('HDEL', turns, ticket)
  let_go(bucket, ticket)
  redis.call('ZADD', line, rank, ticket)
  advance(bucket)
end
local offer = redis.call('HGET', turns, ticket)
if not offer then
  return { tonumber(rank), -1, definitions }
end
local from = math.max(tonumber(string.match(offer, ' (%d+) ')), now)
redis.call('HDEL', turns, ticket)
let_go(bucket, ticket)
hold(bucket, permit, from + lease_ms)
return { tonumber(rank), from - now, definitions }
