-- Bind this Redis to a store, under each of the given names, unless another store has one of them.
-- Returns the time since which the store has been bound, or nothing.
local bindings, store = 'hibernate:all:stores', prefix
-- A running worker passes `since`, so that its store wins the names back after Redis has been emptied.
local since, is_private, may_write, keep_ms = tonumber(ARGV[1]), ARGV[2] == '1', ARGV[3] == '1', ARGV[4]
local earliest, missing = since or now, {}
for index = 5, #ARGV do
  local owner, bound = string.match(redis.call('HGET', bindings, ARGV[index]) or '', '^(%S+) (%d+)$')
  if owner == store then
    earliest = math.min(earliest, tonumber(bound))
  else
    -- A private Redis is for whichever store its folder uses at the time.
    local is_stale = owner and is_private and redis.call('ZCOUNT', owner .. 'servers', now, '+inf') == 0
    if owner and not is_stale and not (since and since < tonumber(bound)) then
      return false
    end
    missing[#missing + 1] = ARGV[index]
  end
end
if may_write and (#missing > 0 or redis.call('PTTL', bindings) < keep_ms / 2) then
  redis.call('HDEL', bindings, '') -- A full Redis lets a script write once it has deleted.
  for _, name in ipairs(missing) do
    redis.call('HSET', bindings, name, store .. ' ' .. string.format('%.0f', earliest))
  end
  redis.call('PEXPIRE', bindings, keep_ms)
end
return earliest
