-- Stop an agent whose head cannot be read. Its timer stays, so one that was mended meanwhile goes on by itself.
local note, started, name, sealed_name = unpack(ARGV)
local card = entry() or { started = started, name = name, sealed_name = sealed_name, tags = '' }
if field('lease') then -- Its holder finds out, or else the next one does.
  return list_as('running', UNSURE, card)
end
if field('state') == 'ready' then
  redis.call('HSET', control, 'wake_at', now)
end
-- With no version here, any head that turns up counts as a new one.
redis.call('HSET', control, 'state', 'needs_attention', 'note', note, 'head', '')
redis.call('PERSIST', control)
list_as('needs_attention', HAS_REASON, card)
