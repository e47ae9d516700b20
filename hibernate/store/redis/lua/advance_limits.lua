-- Offer the turns that have come due. Returns the time.
knows_since()
for _, bucket in ipairs(redis.call('ZRANGEBYSCORE', limits_due, 0, now, 'LIMIT', 0, MOST_TURNS)) do
  advance(bucket)
end
return now
