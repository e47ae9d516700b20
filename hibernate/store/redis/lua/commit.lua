-- Save a manifest and its new chunks, and delete the chunks that are no longer wanted.
-- Returns 1, or 0 if the lease is lost, or -1 if the commit that it builds on is not here.
local lease, commit, after, manifest = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]
if field('lease') ~= lease then
  return 0
end
-- The count is kept with the chunks, so that it is lost or wound back whenever they are.
local applied = tonumber(redis.call('HGET', work, 'commit')) or 0
if commit <= applied then
  return 1
end
if applied < after then
  return -1
end
if applied == 0 then
  redis.call('SADD', prefix .. 'unflushed', ref)
end
if ARGV[5] ~= '' then
  redis.call('HSET', control, 'rest', ARGV[5])
else
  redis.call('HDEL', control, 'rest')
end
local first_dropped = 7 + 2 * tonumber(ARGV[6])
redis.call('HSET', work, 'manifest', manifest, 'commit', commit)
for index = 7, first_dropped - 1, 2 do
  redis.call('HSET', work, ARGV[index], ARGV[index + 1])
end
drop_chunks(first_dropped)
return 1
