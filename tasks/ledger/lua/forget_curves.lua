-- Drops the curves of pending points that are to start over. `move` does it for other states. args: batch, page, offsets
local batch = live_batch(args.batch)
if not batch then return reply({}) end
local states = page_states(batch, args.page)
for _, offset in ipairs(args.offsets) do
  if string.sub(states, offset + 1, offset + 1) == 'p' then forget_curve(batch, args.page, offset) end
end
return reply({})
