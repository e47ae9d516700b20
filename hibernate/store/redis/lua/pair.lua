-- Record that this Redis, under this name, is paired with the store at this location.
local name, location, is_only_location, rebuild_in_ms, keep_ms = unpack(ARGV)
local pairing, locations = prefix .. 'pairing', prefix .. 'locations'
-- The store learns the new name only after this script, so the former name has to stay valid.
local present = redis.call('HGET', pairing, 'name')
redis.call('HDEL', pairing, '') -- A full Redis lets a script write once it has deleted.
if present ~= name then
  redis.call('HSET', pairing, 'name', name, 'former', present or '')
end
if is_only_location == '1' then
  redis.call('DEL', locations)
end
redis.call('SADD', locations, location)
redis.call('PEXPIRE', pairing, keep_ms)
redis.call('PEXPIRE', locations, keep_ms)
-- Agents were started and signalled through another Redis, so rebuild now. Its clients may go on doing so
-- until they next check the pairing, so rebuild again later.
if rebuild_in_ms ~= '' then
  redis.call('ZREMRANGEBYSCORE', due, '+inf', '+inf')
  redis.call('SET', prefix .. 'rebuild-again', now + rebuild_in_ms, 'PX', keep_ms)
end
