-- Copies the accepted attempts of done points into their histories, so that their folders outlast their outcomes.
-- args: batch, page, points: for each, its offset, its block, its count of attempts, the archive of its folder, and
--       the archives of its earlier attempts, which are dropped
-- ARGV[3...]: for each point, its attempt and then its log.

local batch = live_batch(args.batch)
if not batch then return reply({gone = true}) end
local page = args.page
local states, refs_key = page_states(batch, page), page_key(batch, page, 'refs')

for i, point in ipairs(args.points) do
  local offset, block, count, archive, spent = unpack(point)
  local owner = call('GETRANGE', page_key(batch, page, 'owners'), 4 * offset, 4 * offset + 3)
  if string.sub(states, offset + 1, offset + 1) == 'd' and struct.unpack('<I4', owner) == block then
    record_attempt(batch, page, offset, {n = count}, ARGV[1 + 2 * i], ARGV[2 + 2 * i])
    local refs = unpacked(call('HGET', refs_key, block))
    for at, name in ipairs(refs[3]) do
      if name == archive then -- it stays the batch's when the block goes, as a failed attempt's does
        table.remove(refs[3], at)
        call('HSET', refs_key, block, pack(refs))
        break
      end
    end
    for _, name in ipairs(spent) do drop_blob(batch, name) end
  end
end
return reply({})
