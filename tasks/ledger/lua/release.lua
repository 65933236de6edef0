-- Ends leases without outcomes and without counting an attempt. args: tokens, notify (their workers do not know yet),
-- block (their points become blocked)
for _, token in ipairs(args.tokens) do
  local lease = load_lease(token)
  if lease then
    release(lease, false)
    if args.notify then call('PUBLISH', P .. 'wake:' .. lease.worker, 'check') end
  end
end
return reply({})
