-- Removes a worker that has ended. Leases that it still holds count as lost. args: worker
return reply({lost = remove_worker(args.worker)})
